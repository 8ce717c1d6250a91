! Two nests, one after the other, in one parallel region.
program siblings
  implicit none
  real(8), allocatable :: heat(:, :), mean(:, :), dose(:, :)
  integer :: n, round
  n = 400 + command_argument_count()
  allocate(heat(0:n + 1, 0:n + 1), mean(0:n + 1, 0:n + 1), dose(0:n + 1, 0:n + 1), source=1d0)
  do round = 1, 3000
    call advance(n, heat, mean, dose)
  end do
  print *, dose(2, 2)
end program

subroutine advance(n, heat, mean, dose)
  implicit none
  integer :: n, i, j
  real(8), dimension(0:n + 1, 0:n + 1) :: heat, mean, dose
  !$omp parallel
  !$omp do
  do j = 1, n
    do i = 1, n
      mean(i, j) = (heat(i + 1, j) + heat(i - 1, j) + heat(i, j + 1) + heat(i, j - 1)) / 4
    end do
  end do ! LINE between
  !$omp do
  do j = 1, n
    do i = 1, n
      heat(i, j) = (heat(i, j) + mean(i, j)) / 2
      dose(i, j) = dose(i, j) + heat(i, j)
    end do
  end do
  !$omp end parallel
end subroutine
