"""The driver. driver.py has the list of jobs, and targets.py the table of what can be built."""
