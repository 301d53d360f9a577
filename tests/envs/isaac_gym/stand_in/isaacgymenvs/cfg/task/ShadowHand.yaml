defaults: [Ant, _self_]
name: ShadowHand
env: {episodeLength: 600, successTolerance: 0.1}
