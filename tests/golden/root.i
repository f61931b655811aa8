# u^2 = g
[Models]
  [copy]
    type = ScalarLinearCombination
    from = u
    to = v
  []
  [square]
    type = ScalarMultiplication
    from = 'u v'
    to = square
  []
  [balance]
    type = ScalarLinearCombination
    from = 'square g'
    to = u_residual
    weights = '1 -1'
  []
  [equations]
    type = ComposedModel
    models = 'copy square balance'
  []
  [predictor]
    type = ConstantExtrapolationPredictor
    unknowns_Scalar = u
  []
  [model]
    type = ImplicitUpdate
    equation_system = system
    solver = newton
    predictor = predictor
  []
[]
[EquationSystems]
  [system]
    type = NonlinearSystem
    model = equations
    unknowns = u
  []
[]
[Solvers]
  [newton]
    type = Newton
  []
[]
