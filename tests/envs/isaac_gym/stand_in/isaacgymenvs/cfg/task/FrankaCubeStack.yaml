defaults: [Ant, _self_]
name: FrankaCubeStack
env: {episodeLength: 300}
