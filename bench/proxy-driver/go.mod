module squall/bench

go 1.19
