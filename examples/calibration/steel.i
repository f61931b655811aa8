# A Chaboche steel (MPa, s). Each value that [Fit] lists is 50 % off that which made the data.
[Models/steel]
  type = InelasticMaterial  E = 185000  nu = 0.29  yield_stress = 210
  [voce]    Q = 35  b = 12 []
  [X1]      type = ArmstrongFrederick  C = 22500  gamma = 825 []
  [X2]      type = ArmstrongFrederick  C = 6750   gamma = 17.5 []
  [norton]  K = 100  n = 3 []
[]
[Fit/parameters]
  yield_stress = '50 400'  voce.Q = '5 300'  voce.b = '1 50'  norton.K = '20 1000'
  X1.C = '1e4 2e5'  X1.gamma = '150 3000'  X2.C = '500 2e4'  X2.gamma = '1 150'
[]
[Fit/tests]
  [slow]     csv_file = slow.csv []
  [fast]     csv_file = fast.csv []
  [ratchet]  csv_file = ratchet.csv  control = stress []
  [creep]    csv_file = creep.csv    control = stress []
[]
