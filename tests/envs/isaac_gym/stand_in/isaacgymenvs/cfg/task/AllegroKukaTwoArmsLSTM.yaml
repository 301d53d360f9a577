defaults: [AllegroKukaLSTM, _self_]
name: AllegroKukaTwoArms
