repo:
  namespace: hpcrun_rs
  api: v2.0
