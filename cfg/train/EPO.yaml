defaults:
  - SAPG
  - base/Evolution@_here_
  - _self_

name: EPO
family: EPO
default_num_policies: 64

params:
  algo:
    name: epo
