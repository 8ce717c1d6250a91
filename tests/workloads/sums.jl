# Two functions that Julia compiles while it runs. It prints their times.
function roots(count)
    total = 0.0
    for number in 1:count
        total += sqrt(number) / (number + 1.0) # LINE roots
    end
    total
end

function inverses(count)
    total = 0.0
    for number in 1:count
        total += 1.0 / number
    end
    total
end

for (task, count) in ((roots, 800_000_000), (inverses, 800_000_000))
    task(1)
    seconds = @elapsed total = task(count)
    println("$total\ntruth $task $seconds")
end
