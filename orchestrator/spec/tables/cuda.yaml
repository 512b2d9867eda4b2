# CUDA toolkits. From NVIDIA's release notes and its container-images/cuda repository.
#   image   the version in the nvidia/cuda tag: the last patch release. Empty if deleted
#   ubuntu  a release that the tag exists for, and whose gcc this toolkit accepts
#   driver  the driver that the first release shipped with
toolkits:
  10.2: {image: "", ubuntu: 18.04, driver: 440.33}
  11.0: {image: 11.0.3, ubuntu: 20.04, driver: 450.51.05}
  11.1: {image: 11.1.1, ubuntu: 20.04, driver: 455.23}
  11.2: {image: 11.2.2, ubuntu: 20.04, driver: 460.27.03}
  11.3: {image: 11.3.1, ubuntu: 20.04, driver: 465.19.01}
  11.4: {image: 11.4.3, ubuntu: 20.04, driver: 470.42.01}
  11.5: {image: 11.5.2, ubuntu: 20.04, driver: 495.29.05}
  11.6: {image: 11.6.2, ubuntu: 20.04, driver: 510.39.01}
  11.7: {image: 11.7.1, ubuntu: 22.04, driver: 515.43.04}
  11.8: {image: 11.8.0, ubuntu: 22.04, driver: 520.61.05}
  12.0: {image: 12.0.1, ubuntu: 22.04, driver: 525.60.13}
  12.1: {image: 12.1.1, ubuntu: 22.04, driver: 530.30.02}
  12.2: {image: 12.2.2, ubuntu: 22.04, driver: 535.54.03}
  12.3: {image: 12.3.2, ubuntu: 22.04, driver: 545.23.06}
  12.4: {image: 12.4.1, ubuntu: 22.04, driver: 550.54.14}
  12.5: {image: 12.5.1, ubuntu: 22.04, driver: 555.42.02}
  12.6: {image: 12.6.3, ubuntu: 22.04, driver: 560.28.03}
  12.8: {image: 12.8.1, ubuntu: 22.04, driver: 570.26}
  12.9: {image: 12.9.1, ubuntu: 22.04, driver: 575.51.03}
  13.0: {image: 13.0.0, ubuntu: 22.04, driver: 580.65.06}
  13.1: {image: 13.1.0, ubuntu: 22.04, driver: 590.44.01}
  13.2: {image: 13.2.0, ubuntu: 22.04, driver: 595.45.04}
  13.3: {image: 13.3.0, ubuntu: 22.04, driver: 610.43.02}

# The oldest driver that runs any release of a major version.
driver_floor: {10: 440.33, 11: 450.80.02, 12: 525.60.13, 13: 580}

# The first and last toolkit that compiles for each architecture.
arch:
  35: [9.0, 11.8]
  37: [9.0, 11.8]
  50: [9.0, 12.9]
  52: [9.0, 12.9]
  53: [9.0, 12.9]
  60: [9.0, 12.9]
  61: [9.0, 12.9]
  62: [9.0, 12.9]
  70: [9.0, 12.9]
  72: [9.0, 12.9]
  75: [10.0]
  80: [11.0]
  86: [11.1]
  87: [11.4]
  89: [11.8]
  90: [11.8]
  100: [12.8]
  101: [12.8, 12.9]
  103: [12.9]
  110: [13.0]
  120: [12.8]
  121: [12.9]

# The oldest and newest cuDNN published as nvidia-cudnn-cuNN. No upper end: still growing.
cudnn_packages: {11: [8.5, 9.10], 12: [8.8], 13: [9.12]}

# The newest gcc that nvcc accepts, from each toolkit on. Later toolkits are not known.
newest_gcc: {10.2: 8, 11.0: 9, 11.1: 10, 11.4: 11, 12.0: 12, 12.4: 13, 12.8: 14, 13.0: 15}

# The gcc that each Ubuntu installs.
ubuntu_gcc: {18.04: 7.5, 20.04: 9.4, 22.04: 11.4, 24.04: 13.2}

# The last release of each version whose libraries are published as packages (cuda-toolkit on PyPI).
packages: [11.8.0, 12.0.1, 12.1.1, 12.2.2, 12.3.2, 12.4.1, 12.5.1, 12.6.3, 12.8.2, 12.9.2,
           13.0.3, 13.1.2, 13.2.2, 13.3.1, 13.4.3, 13.5.1]
