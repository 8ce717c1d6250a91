repo:
  namespace: hpcrun_rs
