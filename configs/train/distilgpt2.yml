# Fine-tunes distilgpt2 on the data that packed_text.yml describes. It needs transformers.
_base_: ../packed_text.yml

Model:
  function: transformers,AutoModelForCausalLM.from_pretrained
  options: {pretrained_model_name_or_path: "${Global.tokenizer}"}
Scheduler: {function: cosine, options: {warmup_steps: 10}}
Metrics:
  perplexity: {function: "torchmetrics.text,Perplexity"}
Trainer:
  steps: "${Global.steps}"
  learning_rate: 0.0001
  clip_norm: 1.0
  eval_every: 500
  report_samples: 64
  output: output/distilgpt2
