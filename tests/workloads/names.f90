! One of each kind of Fortran procedure, all equally hot.
module shapes
  implicit none
  interface
    module subroutine separate(total)
      real(8), intent(inout) :: total
    end subroutine
  end interface
contains
  subroutine host(total)
    real(8), intent(inout) :: total
    call inner()
    total = total / 2
  contains
    subroutine inner()
      integer :: j
      do j = 1, 20000000
        total = sqrt(total + j)
      end do
    end subroutine
  end subroutine
end module

submodule (shapes) details
  implicit none
contains
  module subroutine separate(total)
    real(8), intent(inout) :: total
    call private_part(total)
    total = total / 3
  end subroutine

  subroutine private_part(total)
    real(8), intent(inout) :: total
    integer :: j
    do j = 1, 20000000
      total = sqrt(total + 2 * j)
    end do
  end subroutine
end submodule

subroutine outside(total)
  implicit none
  real(8), intent(inout) :: total
  integer :: j
  do j = 1, 20000000
    total = sqrt(total + 3 * j)
  end do
end subroutine

program survey
  use shapes
  implicit none
  external :: outside
  real(8) :: total = 0
  call host(total)
  call separate(total)
  call outside(total)
  print *, total
end program
