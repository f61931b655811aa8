# A neo-Hookean rubber (MPa).

[Models]
  [model]
    type = NeoHookeanElasticity
    shear_modulus = 1
    bulk_modulus = 20
  []
[]
