"""When all pods of a set replica or of a group replica are recreated."""
