! Drives a block of points of a VUMAT, as Abaqus/Explicit does in double precision.
!
! The input is CMNAME; NBLOCK, NSHR, NSTATEV and NPROPS; PROPS; then for each call and point
! strainInc, stretchNew and defgradNew. The first call is the check before the analysis, at time
! zero, whose results are not kept. The output is stressNew for each call and point.
program vumat_caller
  use, intrinsic :: iso_fortran_env, only: dp => real64
  implicit none
  external :: vumat
  real(dp), allocatable, dimension(:, :) :: strain_inc, stretch_old, stretch_new, defgrad_old, &
    defgrad_new, stress_old, stress_new, state_old, state_new, zeros, energy_old, energy_new
  real(dp), allocatable :: props(:), ones(:), temperature(:)
  real(dp) :: time = 0
  character(80) :: cmname
  integer :: n, nshr, nstatev, nprops, status, i

  read (*, *) cmname, n, nshr, nstatev, nprops
  allocate (strain_inc(n, 3 + nshr), stretch_old(n, 3 + nshr), stretch_new(n, 3 + nshr), &
            defgrad_old(n, 3 + 2 * nshr), defgrad_new(n, 3 + 2 * nshr), stress_old(n, 3 + nshr), &
            stress_new(n, 3 + nshr), state_old(n, nstatev), state_new(n, nstatev), zeros(n, 3), &
            energy_old(n, 2), energy_new(n, 2), props(nprops), source=0._dp)
  allocate (ones(n), source=1._dp)
  allocate (temperature(n), source=293.15_dp)
  if (nprops > 0) read (*, *) props
  stretch_old(:, :3) = 1
  defgrad_old(:, :3) = 1

  do
    read (*, *, iostat=status) (strain_inc(i, :), stretch_new(i, :), defgrad_new(i, :), i=1, n)
    if (status /= 0) exit
    call vumat(n, 3, nshr, nstatev, 0, nprops, 0, time, time, 1._dp, cmname, zeros, ones, props, &
               ones, strain_inc, zeros, temperature, stretch_old, defgrad_old, zeros, stress_old, &
               state_old, energy_old(:, 1), energy_old(:, 2), temperature, stretch_new, &
               defgrad_new, zeros, stress_new, state_new, energy_new(:, 1), energy_new(:, 2))
    print '(*(es25.16e3))', transpose(stress_new)
    if (time > 0) then
      stretch_old = stretch_new
      defgrad_old = defgrad_new
      stress_old = stress_new
      state_old = state_new
      energy_old = energy_new
    end if
    time = time + 1
  end do
end program vumat_caller
