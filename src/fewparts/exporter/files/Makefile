CFLAGS ?= -O2 -Wall -Wextra
MACHINE = @machine@

# If the host has a different architecture and CC is not set, use the cross compiler.
ifeq ($(origin CC)$(filter $(MACHINE),$(shell uname -m)),default)
CC = $(MACHINE)-linux-gnu-gcc
endif

example: example.c fewparts.h libfewparts.a
	$(CC) $(CFLAGS) example.c libfewparts.a $(LDFLAGS) -o $@
