# Settings of the two-arm AllegroKuka tasks.
defaults:
  - AllegroKuka@_here_
  - _self_

env:
  # Peaks under random actions and grasps: 7 contacts on average; 29 contacts and 121 constraint
  # rows in one environment.
  maxContacts: 32
  maxConstraints: 256
