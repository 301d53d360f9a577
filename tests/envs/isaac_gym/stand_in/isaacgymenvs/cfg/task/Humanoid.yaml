defaults: [Ant, _self_]
name: Humanoid
