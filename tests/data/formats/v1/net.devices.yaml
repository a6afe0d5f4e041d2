format: studio-devices
version: 1
devices:
- name: gpu0
  backend: CUDA
  memory: 1 GiB
  compute:
    float32: 1 TFLOP/s
    float16: 4 TFLOP/s
  dram_bandwidth: 100 GB/s
  sram: 1 MiB
  sram_bandwidth: 1 TB/s
  launch_overhead: 2 µs
  efficiency: 0.5
  unsupported:
  - Erf
  node: a
- name: gpu1
  backend: CUDA
  memory: 1 GiB
  compute:
    float32: 1 TFLOP/s
    float16: 4 TFLOP/s
  dram_bandwidth: 100 GB/s
  sram: 1 MiB
  sram_bandwidth: 1 TB/s
  launch_overhead: 2 µs
  efficiency: 0.5
  unsupported:
  - Erf
  node: a
- name: cpu
  backend: CPU
  memory: 8 GiB
  compute: 50 GFLOP/s
  dram_bandwidth: 20 GB/s
  efficiency: 1.0
  overlap: false
  host: true
  supported:
  - MatMul
  - Relu
  node: b
link:
  bandwidth: 64 MB/s
  latency: 5 µs
network:
  bandwidth: 8 MB/s
  latency: 50 µs
links:
- bandwidth: 16 MB/s
  latency: 7 µs
  between:
  - gpu0
  - cpu
