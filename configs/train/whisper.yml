# Fine-tunes whisper-tiny on the data that speech.yml describes. It needs transformers.
_base_: ../speech.yml

Model:
  function: transformers,WhisperForConditionalGeneration.from_pretrained
  options: {pretrained_model_name_or_path: "${Global.model}"}
  freeze: [model.encoder]
  generate: {language: en, task: transcribe, max_new_tokens: 200}
Scheduler: {function: cosine, options: {warmup_steps: 10}}
Metrics:
  wer: {function: "torchmetrics.text,WordErrorRate"}
Trainer:
  epochs: 1
  learning_rate: 0.00003
  clip_norm: 1.0
  eval_every: 500
  report_samples: 32
  output: output/whisper
