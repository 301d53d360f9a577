defaults:
  - CAPOAvg
  - _self_

name: BestOfK

params:
  config:
    aggregation: best
    optimizer_carry: best
