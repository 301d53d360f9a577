# Settings of the one-arm AllegroKuka tasks.
defaults:
  - AllegroKuka@_here_
  - _self_

env:
  dofSpeedScale: 10.0  # rad/s at which an action of 1 moves an arm target
  kukaActionsPenaltyScale: 0.003  # arm speed
  allegroActionsPenaltyScale: 0.0003  # finger speed

  maxContacts: 32
  maxConstraints: 192
