# The `parquet` benchmark: four lists of 128 integers from a folder of Parquet files.
Global:
  data: data/parquet

TrainReader:
  reader_function: parquet
  path: "${Global.data}"
  decorators:
    - shuffle
    - batch: {batch_size: 256}
    - multiprocess: {num_workers: 2}
