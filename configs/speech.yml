# Whisper's input and labels. `data` is the LibriSpeech folder, with the subsets `train` and `eval` in it.
Global:
  seed: 0
  data: data/LibriSpeech
  train: train-clean-100
  eval: dev-clean
  model: openai/whisper-tiny
  batch_size: 8
  num_workers: auto

TrainReader:
  reader_function: librispeech
  path: "${Global.data}/${Global.train}"
  lowercase: true
  on_error: replace
  decorators:
    - shuffle
    - shard
    - &decode
      decode_audio: {rate: 16000}
    - speed_perturb: {factors: [0.9, 1, 1.1]}
    - &features
      log_mel: {preset: whisper}
    - spec_augment
    - &labels
      tokenize: # The model puts <|startoftranscript|> before the labels itself.
        tokenizer: "${Global.model}"
        special_tokens: false
        prefix: "<|en|><|transcribe|><|notimestamps|> "
        end_token: <|endoftext|>
        output: labels
    - &batch
      batch: {batch_size: "${Global.batch_size}", pad: [audio, labels]}

EvalReader:
  reader_function: librispeech
  path: "${Global.data}/${Global.eval}"
  lowercase: true
  on_error: skip # A few utterances are longer than Whisper's 30 seconds.
  decorators: [shard, *decode, *features, *labels, *batch]
