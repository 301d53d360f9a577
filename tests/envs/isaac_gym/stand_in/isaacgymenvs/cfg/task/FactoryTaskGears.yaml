defaults: [Ant, _self_]
name: FactoryTaskGears
env: {numEnvs: 128}
rl: {action_scale: 0.1}
