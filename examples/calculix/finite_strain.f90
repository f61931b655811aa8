! Takes the place of CalculiX's own bridge to a material whose name begins with ABAQUSNL.
!
! That one takes STRESS to be in a frame that turns with the body, where Abaqus has it in the frame
! of DFGRD1, and its tangent is approximate. This one converts both exactly, to the second
! Piola-Kirchhoff stress and its derivative by the Green-Lagrange strain.
subroutine umat_abaqusnl(amat, iel, iint, kode, elconloc, emec, emec0, beta, xokl, voj, xkl, vj, &
                         ithermal, t1l, dtime, time, ttime, icmd, ielas, mi, nstate, xstateini, &
                         xstate, stre, stiff, iorien, pgauss, orab, istep, kinc, pnewdt, nmethod, &
                         iperturb)
  use, intrinsic :: iso_fortran_env, only: dp => real64
  implicit none
  external :: umat
  character(80) :: amat
  integer :: iel, iint, kode, ithermal(*), icmd, ielas, mi(*), nstate, iorien, istep, kinc
  integer :: nmethod, iperturb(*)
  real(dp) :: elconloc(*), emec(6), emec0(6), beta(6), xokl(3, 3), voj, xkl(3, 3), vj, t1l, dtime
  real(dp) :: time, ttime, xstateini(nstate, mi(1), *), xstate(nstate, mi(1), *), stre(6)
  real(dp) :: stiff(21), pgauss(3), orab(7, *), pnewdt

  real(dp), parameter :: identity(3, 3) = reshape([1, 0, 0, 0, 1, 0, 0, 0, 1], [3, 3])
  real(dp), parameter :: engineering(6) = [1, 1, 1, 2, 2, 2]
  real(dp) :: stress(6), ddsdde(6, 6), tangent(6, 6), back(3, 3), d(3, 3), tau(3, 3), unit(6)
  real(dp) :: unused(6, 8), jacobian
  integer :: i, j

  if (iorien /= 0) error stop 'This bridge to the UMAT takes no *ORIENTATION.'
  back = cshift(cshift(xkl, 1, 1), 1, 2) * cshift(cshift(xkl, 2, 1), 2, 2) &
         - cshift(cshift(xkl, 1, 1), 2, 2) * cshift(cshift(xkl, 2, 1), 1, 2)
  jacobian = sum(xkl(1, :) * back(1, :))
  back = transpose(back) / jacobian

  ! A finite-strain UMAT of ours reads neither STRESS, STRAN, DSTRAN nor DROT.
  stress = 0
  unused = 0
  xstate(:, iint, iel) = xstateini(:, iint, iel)
  call umat(stress, xstate(1, iint, iel), ddsdde, unused(1, 1), unused(2, 1), unused(3, 1), &
            unused(4, 1), unused(:, 2), unused(:, 3), unused(5, 1), unused(:, 4), unused(:, 5), &
            [time - dtime, ttime + time - dtime], dtime, t1l, 0._dp, unused(:, 6), unused(:, 7), &
            amat, 3, 3, 6, nstate, elconloc, -kode - 100, pgauss, identity, pnewdt, 1._dp, xokl, &
            xkl, iel, iint, 1, 1, [istep, nmethod, 1, 0], kinc)

  tau = jacobian * matrix(stress)
  stre = pulled_back(tau)
  do j = 1, 6
    unit = 0
    unit(j) = 1 / engineering(j)
    d = matmul(transpose(back), matmul(matrix(unit), back))
    tangent(:, j) = pulled_back(jacobian * matrix(matmul(ddsdde, engineering * components(d))) &
                                - matmul(d, tau) - matmul(tau, d))
  end do
  stiff = [(((tangent(i, j) + tangent(j, i)) / 2, i=1, j), j=1, 6)]

contains

  function matrix(x)
    real(dp), intent(in) :: x(6)
    real(dp) :: matrix(3, 3)
    matrix = reshape(x([1, 4, 5, 4, 2, 6, 5, 6, 3]), [3, 3])
  end function matrix

  function components(a)
    real(dp), intent(in) :: a(3, 3)
    real(dp) :: components(6)
    components = [a(1, 1), a(2, 2), a(3, 3), a(1, 2), a(1, 3), a(2, 3)]
  end function components

  function pulled_back(a)
    real(dp), intent(in) :: a(3, 3)
    real(dp) :: pulled_back(6)
    pulled_back = components(matmul(back, matmul(a, transpose(back))))
  end function pulled_back
end subroutine umat_abaqusnl
