"""The events of a session, and pure folds that turn them into everything people see."""
