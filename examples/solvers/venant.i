# A Saint Venant-Kirchhoff solid (MPa). The name of its stress tells hosts which measure that is.

[Models]
  [green_strain]
    type = GreenLagrangeStrain
    deformation_gradient = 'deformation_gradient'
    strain = 'green_strain'
  []
  [elasticity]
    type = LinearIsotropicElasticity
    coefficients = '3000 0.3'
    coefficient_types = 'YOUNGS_MODULUS POISSONS_RATIO'
    strain = 'green_strain'
    stress = 'pk2_stress'
  []
  [model]
    type = ComposedModel
    models = 'green_strain elasticity'
  []
[]
