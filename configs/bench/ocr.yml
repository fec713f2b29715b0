# The `ocr` benchmark: JPEG word crops from a label list.
Global:
  data: data/ocr

TrainReader:
  reader_function: label_list
  path: "${Global.data}/labels.txt"
  root: "${Global.data}"
  decorators:
    - shuffle
    - decode_image
    - resize_pad: {size: [32, 320]}
    - normalize: {mean: 0.5, std: 0.5, padding: 0}
    - encode_text: {alphabet: en, max_length: 25, pad_value: 0}
    - batch: {batch_size: 256}
    - multiprocess: {num_workers: 2}
