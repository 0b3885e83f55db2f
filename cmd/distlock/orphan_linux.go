package main

import "syscall"

// dieWithParent keeps the command from running on with nobody to renew its lock.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
