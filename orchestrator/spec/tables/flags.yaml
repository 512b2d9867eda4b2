# Variables that do nothing to torch's build: name -> what to say, and from which release on.
USE_NINJA: {since: "2.14", why: "has no effect from torch 2.14; use build.CMAKE_GENERATOR"}
CUDNN_LIBRARY_PATH: {why: "is ignored as a variable; use the cudnn axis"}
CUDNN_INCLUDE_PATH: {why: "is ignored as a variable; use the cudnn axis"}
