# What torch's source needs, from each release on. From its build files, Spack's recipe and
# reports in pytorch/pytorch.
#   cuda  the oldest and newest toolkit that compiles it
#   gcc   the oldest
#   mkl   the version that the official wheels hold, where it is published as a package
needs:
  "1.10": {cuda: [10.2, 11.4], gcc: 5}
  "1.11": {cuda: [10.2, 11.8], gcc: 5}
  "2.0": {cuda: [11.0, 12.3], gcc: 7, mkl: 2022.2.1}
  "2.1": {cuda: [11.0, 12.3], gcc: 9, mkl: 2022.2.1}
  "2.4": {cuda: [11.0, 12.8], gcc: 9.3, mkl: 2022.2.1}
  "2.5": {cuda: [11.0, 12.9], gcc: 9.3, mkl: 2024.2.0}
  "2.9": {cuda: [12.0], gcc: 9.3, mkl: 2024.2.0}
  "2.12": {cuda: [12.6], gcc: 9.3, mkl: 2024.2.0}
  "2.13": {cuda: [12.6], gcc: 11.3, mkl: 2024.2.0}

# What the wheel on PyPI requires. A commit's own .ci and .github folders come first.
pins:
  2.0.1: [nvidia-cublas-cu11==11.10.3.66, nvidia-nccl-cu11==2.14.3, triton==2.0.0]
  2.1.2: [nvidia-cublas-cu12==12.1.3.1, nvidia-nccl-cu12==2.18.1, triton==2.1.0]
  2.3.1: [nvidia-cublas-cu12==12.1.3.1, nvidia-nccl-cu12==2.20.5, triton==2.3.1]
  2.4.1: [nvidia-cublas-cu12==12.1.3.1, nvidia-nccl-cu12==2.20.5, triton==3.0.0]
  2.5.1: [nvidia-cublas-cu12==12.4.5.8, nvidia-nccl-cu12==2.21.5, triton==3.1.0]
  2.6.0: [nvidia-cublas-cu12==12.4.5.8, nvidia-nccl-cu12==2.21.5, triton==3.2.0,
          nvidia-cusparselt-cu12==0.6.2]
  2.7.1: [nvidia-cublas-cu12==12.6.4.1, nvidia-nccl-cu12==2.26.2, triton==3.3.1,
          nvidia-cusparselt-cu12==0.6.3]
  2.8.0: [nvidia-cublas-cu12==12.8.4.1, nvidia-nccl-cu12==2.27.3, triton==3.4.0,
          nvidia-cusparselt-cu12==0.7.1]
  2.9.1: [nvidia-cublas-cu12==12.8.4.1, nvidia-nccl-cu12==2.27.5, triton==3.5.1,
          nvidia-cusparselt-cu12==0.7.1]
  2.10.0: [nvidia-cublas-cu12==12.8.4.1, nvidia-nccl-cu12==2.27.5, triton==3.6.0,
           nvidia-cusparselt-cu12==0.7.1]
  2.11.0: [cuda-toolkit==13.0.2, nvidia-nccl-cu13==2.28.9, triton==3.6.0, nvidia-cusparselt-cu13==0.8.0]
  2.13.0: [nvidia-nccl-cu13==2.29.7, triton==3.7.1, nvidia-cusparselt-cu13==0.8.1]
