! Rank 0 waits in two calls of `use mpi_f08`. MPICH names the one with a buffer differently.
program modern
  use mpi_f08
  implicit none
  integer :: rank, word(1)
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  word = 0
  call be_late()
  call MPI_Barrier(MPI_COMM_WORLD) ! LINE barrier
  call be_late()
  call MPI_Bcast(word, 1, MPI_INTEGER, 1, MPI_COMM_WORLD) ! LINE bcast
  call MPI_Finalize()
contains
  subroutine be_late()
    real(8) :: until
    until = MPI_Wtime() + 0.3d0 * rank
    do while (MPI_Wtime() < until)
    end do
  end subroutine
end program
