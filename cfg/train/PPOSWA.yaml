defaults:
  - base/StackedPPO@_here_
  - _self_

name: PPOSWA

params:
  config:
    aggregation: trajectory
