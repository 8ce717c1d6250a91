! Three levels of automatic arrays, whose sizes change from call to call, as in a code with blocks of
! many sizes. Each solver has a kernel of its own, so a stack with another's kernel is false.
! Build with -fstack-arrays. Usage: automatic SECONDS
module blocks
  implicit none
contains
  subroutine smooth(u, total)
    real(8), intent(in) :: u(:)
    real(8), intent(inout) :: total
    real(8) :: work(size(u))
    work = sqrt(u + total)
    total = sum(work / (1 + u)) / size(u)
  end subroutine

  subroutine advect(u, total)
    real(8), intent(in) :: u(:)
    real(8), intent(inout) :: total
    real(8) :: work(size(u))
    work = exp(-u - total)
    total = sum(work / (2 + u)) / size(u)
  end subroutine

  subroutine sweep(u, kernel, total)
    real(8), intent(in) :: u(:)
    procedure(smooth) :: kernel
    real(8), intent(inout) :: total
    real(8) :: flux(size(u))
    flux = u / 2
    call kernel(flux, total)
    total = total + flux(1)
  end subroutine

  subroutine solve_pressure(n, total)
    integer, intent(in) :: n
    real(8), intent(inout) :: total
    real(8) :: u(n)
    u = 1
    call sweep(u, smooth, total)
  end subroutine

  subroutine solve_tracer(n, total)
    integer, intent(in) :: n
    real(8), intent(inout) :: total
    real(8) :: u(n)
    u = 2
    call sweep(u, advect, total)
  end subroutine
end module

program automatic
  use blocks
  implicit none
  character(16) :: argument
  real(8) :: seconds, now, draw(2), total
  call get_command_argument(1, argument)
  read (argument, *) seconds
  total = 0
  now = 0
  do while (now < seconds)
    call random_number(draw)
    call solve_pressure(1000 + int(200000 * draw(1)), total)
    call solve_tracer(1000 + int(200000 * draw(2)), total)
    call cpu_time(now)
  end do
  print *, total
end program
