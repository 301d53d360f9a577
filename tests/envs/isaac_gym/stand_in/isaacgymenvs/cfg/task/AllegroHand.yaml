defaults: [ShadowHand, _self_]
name: AllegroHand
