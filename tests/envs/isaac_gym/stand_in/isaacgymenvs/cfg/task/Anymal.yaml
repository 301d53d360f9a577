defaults: [Ant, _self_]
name: Anymal
env: {episodeLength: 2500}
