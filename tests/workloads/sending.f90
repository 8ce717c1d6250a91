! Rank 0 sends 20 messages of 400 bytes to rank 1 by each of Fortran's two bindings.
subroutine old_binding(rank)
    use mpi
    implicit none
    integer :: rank, numbers(100), error
    numbers = 0
    if (rank == 0) call MPI_Send(numbers, 100, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, error) ! LINE old
    if (rank == 1) call MPI_Recv(numbers, 100, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
end subroutine

program sending
    use mpi_f08
    implicit none
    integer :: rank, round
    double precision :: values(50)
    type(MPI_Comm) :: reversed
    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed)
    values = 0
    do round = 1, 20
        call old_binding(rank)
        if (rank == 0) call MPI_Ssend(values, 50, MPI_DOUBLE_PRECISION, 0, 0, reversed) ! LINE new
        if (rank == 1) call MPI_Recv(values, 50, MPI_DOUBLE_PRECISION, 1, 0, reversed, MPI_STATUS_IGNORE)
    end do
    call MPI_Finalize()
end program
