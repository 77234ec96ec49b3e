# Every setting that declares a range, for any method. It needs --budget.
wide: true
