# Ten Maxwell branches side by side, as sites. The stress is their mean.
[Settings]
  [example_batch_shape]
    viscous_strain = '(2; 10)'
  []
[]
[Tensors]
  [viscosities]
    type = Python
    expr = 'Scalar(torch.logspace(2, 5, 10), sub_batch_ndim=1)'
  []
  [times]
    type = Python
    expr = 'Scalar(torch.linspace(0, 2, 5))'
  []
  [strains]
    type = Python
    expr = 'SR2.fill(1, -0.5, -0.5) * times * 1e-2'
  []
[]
[Models]
  [split]
    type = SR2LinearCombination
    from = 'strain viscous_strain'
    to = elastic_strain
    weights = '1 -1'
  []
  [spring]
    type = LinearIsotropicElasticity
    coefficients = '2700 0.35'
    coefficient_types = 'YOUNGS_MODULUS POISSONS_RATIO'
    strain = elastic_strain
    stress = branch_stress
  []
  [dashpot]
    type = LinearDashpot
    stress = branch_stress
    viscosity = viscosities
  []
  [step]
    type = SR2BackwardEulerTimeIntegration
    variable = viscous_strain
  []
  [equations]
    type = ComposedModel
    models = 'split spring dashpot step'
  []
  [predictor]
    type = ConstantExtrapolationPredictor
    unknowns_SR2 = viscous_strain
  []
  [update]
    type = ImplicitUpdate
    equation_system = system
    solver = newton
    predictor = predictor
  []
  [mean]
    type = SR2IntermediateMean
    from = branch_stress
    to = stress
    reduces = branch
  []
  [model]
    type = ComposedModel
    models = 'update split spring mean'
    additional_outputs = viscous_strain
  []
[]
[EquationSystems]
  [system]
    type = NonlinearSystem
    model = equations
    unknowns = viscous_strain
  []
[]
[Solvers]
  [newton]
    type = Newton
  []
[]
[Drivers]
  [driver]
    type = TransientDriver
    model = model
    prescribed_time = times
    prescribed_SR2_names = strain
    prescribed_SR2_values = strains
  []
[]
