# The plastic steel, side by side with a Maxwell solid that has a solve of its own.
!include ../../hit/j2_plasticity.i

[Models]
  [spring_strain]
    type = SR2LinearCombination
    from = 'strain viscous_strain'
    to = 'spring_strain'
    weights = '1 -1'
  []
  [spring]
    type = LinearIsotropicElasticity
    coefficients = '90000 0.1'
    coefficient_types = 'YOUNGS_MODULUS POISSONS_RATIO'
    strain = 'spring_strain'
    stress = 'viscous_stress'
  []
  [dashpot]
    type = LinearDashpot
    stress = 'viscous_stress'
    viscosity = 1e5
  []
  [step_viscous_strain]
    type = SR2BackwardEulerTimeIntegration
    variable = 'viscous_strain'
  []
  [creep_equations]
    type = ComposedModel
    models = 'spring_strain spring dashpot step_viscous_strain'
  []
  [creep_predictor]
    type = ConstantExtrapolationPredictor
    unknowns_SR2 = 'viscous_strain'
  []
  [creep]
    type = ImplicitUpdate
    equation_system = 'creep_system'
    solver = 'newton'
    predictor = 'creep_predictor'
  []
  [sum]
    type = SR2LinearCombination
    from = 'stress viscous_stress'
    to = 'S'
    weights = '1 1'
  []
  [both]
    type = ComposedModel
    models = 'creep spring_strain spring model sum'
    additional_outputs = 'viscous_strain'
  []
[]

[EquationSystems]
  [creep_system]
    type = NonlinearSystem
    model = 'creep_equations'
    unknowns = 'viscous_strain'
  []
[]
