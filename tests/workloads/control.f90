! Only `wanted` is to be measured.
program control
  use mpi_f08
  implicit none
  real(8) :: total = 0
  call MPI_Init()
  call MPI_Pcontrol(0)
  call unwanted()
  call MPI_Pcontrol(1)
  call wanted()
  call MPI_Pcontrol(0)
  call unwanted()
  call MPI_Finalize()
  print *, total
contains
  subroutine wanted()
    call burn()
  end subroutine

  subroutine unwanted()
    call burn()
  end subroutine

  subroutine burn()
    integer :: j
    do j = 1, 20000000
      total = sqrt(total + j)
    end do
  end subroutine
end program
