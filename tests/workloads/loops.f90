! Loops of known kinds. Each runs for the same time, whatever the compiler makes of it.
module kernels
  implicit none
  integer, parameter :: length = 1003, columns = 24
  real(8) :: a(length) = 0, b(length) = 2, c(length) = 3, grid(length, columns) = 1
contains
  subroutine triad(n)
    integer, intent(in) :: n
    a(1:n) = b(1:n) / 3 + c(1:n) ! LINE triad
    grid(1:n, 1) = sqrt(a(1:n)) / b(1:n) ! LINE following
  end subroutine

  subroutine recurrence(n)
    integer, intent(in) :: n
    integer :: i
    do i = 2, n ! LINE recurrence
      a(i) = 0.5d0 * a(i - 1) + b(i) ! LINE recurrence_end
    end do
  end subroutine

  subroutine nest(n)
    integer, intent(in) :: n
    integer :: i, j
    do j = 1, mod(n, 979) ! LINE outer
      do i = 1, n ! LINE inner
        grid(i, j) = sqrt(grid(i, j) + b(i)) ! LINE inner_end
      end do
    end do
  end subroutine
end module

program loops
  use kernels
  implicit none
  call timed(triad, 1000)
  call timed(recurrence, 200)
  call timed(nest, 10)
contains
  subroutine timed(kernel, times)
    procedure(triad) :: kernel
    integer, intent(in) :: times
    integer, volatile :: n
    integer :: again
    real :: start, now
    n = length
    call cpu_time(start)
    now = start
    do while (now < start + 0.1)
      do again = 1, times
        call kernel(n)
      end do
      call cpu_time(now)
    end do
  end subroutine
end program
