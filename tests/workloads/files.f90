! Formatted output, whose time is nearly all outside the kernel, beside a little unformatted output.
program files
   implicit none
   real(8) :: field(2000)
   integer :: step, text, raw, bytes(2)
   call random_number(field)
   open (newunit=raw, file='restart.bin', form='unformatted')
   open (newunit=text, file='field.txt')
   do step = 1, 600
      write (text, '(5es20.12)') field
      write (raw) field
   end do
   close (text)
   close (raw)
   inquire (file='field.txt', size=bytes(1))
   inquire (file='restart.bin', size=bytes(2))
   print '(a,i0)', 'truth written ', sum(bytes)
end program files
