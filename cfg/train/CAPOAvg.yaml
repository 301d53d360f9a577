defaults:
  - CAPO
  - _self_

name: CAPOAvg

params:
  config:
    aggregation: average
    max_kl: null
