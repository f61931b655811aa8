! Drives one point of a finite-strain UMAT, as Abaqus/Standard does with NLGEOM.
!
! The input is CMNAME; NTENS (4 or 6), NSTATV and NPROPS; PROPS; then DFGRD1, by rows, for each
! increment. The output is STRESS and DDSDDE for each.
program umat_caller
  use, intrinsic :: iso_fortran_env, only: dp => real64
  implicit none
  external :: umat
  real(dp), parameter :: identity(3, 3) = reshape([1, 0, 0, 0, 1, 0, 0, 0, 1], [3, 3])
  integer, parameter :: rows(6) = [1, 2, 3, 1, 1, 2], columns(6) = [1, 2, 3, 2, 3, 3]
  real(dp), parameter :: engineering(6) = [1, 1, 1, 2, 2, 2]
  real(dp), allocatable :: statev(:), props(:), ddsdde(:, :)
  real(dp) :: stress(6) = 0, stran(6) = 0, dstran(6), ddsddt(6) = 0, drplde(6) = 0
  real(dp) :: dfgrd0(3, 3) = identity, dfgrd1(3, 3), velocity(3, 3), spin(3, 3), drot(3, 3)
  real(dp) :: time(2) = 0, coords(3) = 0, predef(1) = 0, dpred(1) = 0
  real(dp) :: sse = 0, spd = 0, scd = 0, rpl = 0, drpldt = 0, pnewdt
  character(80) :: cmname
  integer :: ntens, nstatv, nprops, kinc = 0, status, i

  read (*, *) cmname, ntens, nstatv, nprops
  allocate (statev(nstatv), props(nprops), ddsdde(ntens, ntens), source=0._dp)
  if (nprops > 0) read (*, *) props

  do
    read (*, *, iostat=status) (dfgrd1(i, :), i=1, 3)
    if (status /= 0) exit
    ! The increments of strain and rotation are those of Hughes and Winget.
    velocity = matmul(dfgrd1 - dfgrd0, inverse((dfgrd1 + dfgrd0) / 2))
    spin = (velocity - transpose(velocity)) / 2
    drot = matmul(inverse(identity - spin / 2), identity + spin / 2)
    dstran = engineering * components(velocity - spin)
    stress = turned(stress)
    stran = engineering * turned(stran / engineering)
    kinc = kinc + 1
    pnewdt = huge(pnewdt)
    call umat(stress, statev, ddsdde, sse, spd, scd, rpl, ddsddt, drplde, drpldt, &
              stran, dstran, time, 1._dp, 293.15_dp, 0._dp, predef, dpred, cmname, &
              3, ntens - 3, ntens, nstatv, props, nprops, coords, drot, pnewdt, &
              1._dp, dfgrd0, dfgrd1, 1, 1, 1, 1, [1, 1, 1, 0], kinc)
    if (pnewdt < 1) error stop 'The UMAT asked for a shorter increment.'
    stran = stran + dstran
    time = time + 1
    dfgrd0 = dfgrd1
    print '(*(es25.16e3))', stress(:ntens), transpose(ddsdde)
  end do

contains

  function components(a)
    real(dp), intent(in) :: a(3, 3)
    real(dp) :: components(6)
    integer :: k
    components = [(a(rows(k), columns(k)), k=1, 6)]
  end function components

  function turned(x)
    real(dp), intent(in) :: x(6)
    real(dp) :: turned(6), a(3, 3)
    a = reshape(x([1, 4, 5, 4, 2, 6, 5, 6, 3]), [3, 3])
    turned = components(matmul(drot, matmul(a, transpose(drot))))
  end function turned

  function inverse(a)
    real(dp), intent(in) :: a(3, 3)
    real(dp) :: inverse(3, 3), cofactors(3, 3)
    cofactors = cshift(cshift(a, 1, 1), 1, 2) * cshift(cshift(a, 2, 1), 2, 2) &
                - cshift(cshift(a, 1, 1), 2, 2) * cshift(cshift(a, 2, 1), 1, 2)
    inverse = transpose(cofactors) / sum(a(1, :) * cofactors(1, :))
  end function inverse
end program umat_caller
