# Official wheels for Linux x86_64, by minor release.
# From the wheels themselves and from RELEASE.md in pytorch/pytorch.
#   last      the last patch release
#   python    the oldest and newest Python with a wheel
#   default   the CUDA variant on PyPI
#   variants  CUDA version -> the cuDNN that it bundles
#   maybe     variants that may exist, and so are tried
#   static    variants that link cuDNN statically
#   arch      machine code in the default variant, where it is known; there is no PTX
"1.10": {last: 1.10.2, python: [3.6, 3.9], default: 10.2, static: [10.2, 11.1, 11.3],
         variants: {10.2: 7.6.5, 11.1: 8.0.5, 11.3: 8.2.0}, arch: [37, 50, 60, 70]}
"1.11": {last: 1.11.0, python: [3.7, 3.10], default: 10.2, static: [10.2, 11.3],
         variants: {10.2: 7.6.5, 11.3: 8.2.0, 11.5: 8.3.2}, arch: [37, 50, 60, 70]}
"1.12": {last: 1.12.1, python: [3.7, 3.10], default: 10.2, static: [10.2],
         variants: {10.2: 7.6.5, 11.3: 8.3.2.44, 11.6: 8.3.2.44}, arch: [37, 50, 60, 70]}
"1.13": {last: 1.13.1, python: [3.7, 3.11], default: 11.7,
         variants: {11.6: 8.3.2.44, 11.7: 8.5.0.96}, arch: [37, 50, 60, 70, 75, 80, 86]}
"2.0": {last: 2.0.1, python: [3.8, 3.11], default: 11.7, variants: {11.7: 8.5.0.96, 11.8: 8.7.0.84}}
"2.1": {last: 2.1.2, python: [3.8, 3.11], default: 12.1,
        variants: {11.8: 8.7.0.84, 12.1: 8.9.2.26}, arch: &to_hopper [50, 60, 70, 75, 80, 86, 90]}
"2.2": {last: 2.2.2, python: [3.8, 3.12], default: 12.1, variants: {11.8: 8.7.0.84, 12.1: 8.9.2.26}}
"2.3": {last: 2.3.1, python: [3.8, 3.12], default: 12.1, variants: {11.8: 8.7.0.84, 12.1: 8.9.2.26}}
"2.4": {last: 2.4.1, python: [3.8, 3.12], default: 12.1,
        variants: {11.8: 9.1.0.70, 12.1: 9.1.0.70, 12.4: 9.1.0.70}}
"2.5": {last: 2.5.1, python: [3.9, 3.13], default: 12.4,
        variants: {11.8: 9.1.0.70, 12.1: 9.1.0.70, 12.4: 9.1.0.70}, arch: *to_hopper}
"2.6": {last: 2.6.0, python: [3.9, 3.13], default: 12.4,
        variants: {11.8: 9.1.0.70, 12.4: 9.1.0.70, 12.6: 9.5.1.17}, arch: *to_hopper}
"2.7": {last: 2.7.1, python: [3.9, 3.13], default: 12.6,
        variants: {11.8: 9.1.0.70, 12.6: 9.5.1.17, 12.8: 9.7.1.26}, arch: *to_hopper}
"2.8": {last: 2.8.0, python: [3.9, 3.13], default: 12.8,
        variants: {12.6: 9.10.2.21, 12.8: 9.10.2.21, 12.9: 9.10.2.21}}
"2.9": {last: 2.9.1, python: [3.10, 3.14], default: 12.8, maybe: [12.9],
        variants: {12.6: 9.10.2.21, 12.8: 9.10.2.21, 13.0: 9.13.0.50},
        arch: [70, 75, 80, 86, 90, 100, 120]}
"2.10": {last: 2.10.0, python: [3.10, 3.14], default: 12.8, maybe: [12.9],
         variants: {12.6: 9.10.2.21, 12.8: 9.10.2.21, 13.0: 9.15.1.9}}
"2.11": {last: 2.11.0, python: [3.10, 3.14], default: 13.0, maybe: [12.9],
         variants: {12.6: 9.10.2.21, 12.8: 9.17.1.4, 13.0: 9.19.0.56}}
"2.12": {last: 2.12.1, python: [3.10, 3.14], default: 13.0, maybe: [12.9],
         variants: {12.6: 9.10.2.21, 13.0: 9.20.0.48, 13.2: 9.20.0.48}}
"2.13": {last: 2.13.0, python: [3.10, 3.14], default: 13.0, maybe: [12.9],
         variants: {12.6: 9.10.2.21, 13.0: 9.20.0.48, 13.2: 9.20.0.48}}
"2.14": {last: 2.14.1, python: [3.10, 3.14], default: 13.0, maybe: [12.9],
         variants: {12.6: 9.10.2.21, 13.0: 9.24.0.43, 13.2: 9.24.0.43},
         arch: &from_turing [75, 80, 86, 90, 100, 120]}
"2.15": {last: 2.15.0, python: [3.11, 3.15], default: 13.2, maybe: [12.6, 12.9, 13.0, 13.3, 13.4],
         variants: {13.2: 9.26.0.51}}
"2.16": {last: 2.16.0, python: [3.11, 3.15], default: 13.2, maybe: [12.6, 12.9, 13.0, 13.3, 13.4],
         variants: {13.2: 9.28.1.4}, arch: *from_turing}
