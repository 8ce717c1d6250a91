! Rank 0 waits in MPI while rank 1 is in a routine of the program's own that is named like MPI's.
subroutine mpi_setup(total)
  implicit none
  real(8), intent(inout) :: total
  integer :: j
  do j = 1, 40000000
    total = sqrt(total + j)
  end do
end subroutine

program waits
  use mpi
  implicit none
  external :: mpi_setup
  integer :: rank, error
  real(8) :: total = 0
  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  if (rank == 1) call mpi_setup(total)
  call mpi_barrier(mpi_comm_world, error) ! LINE barrier
  print *, total
  call mpi_finalize(error)
end program
