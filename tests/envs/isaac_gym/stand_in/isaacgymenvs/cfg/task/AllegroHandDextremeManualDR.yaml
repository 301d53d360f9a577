defaults: [Ant, _self_]
name: AllegroHandManualDR
