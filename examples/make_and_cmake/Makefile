# make && ./from_c && ./from_cpp
# In a checkout with nothing installed: make KATHPY="env PYTHONPATH=../.. python3 -m kathpy"
KATHPY ?= kathpy

all: from_c from_cpp

from_c: main.c kernels.o
	$(CC) $(CFLAGS) main.c kernels.o -o $@

from_cpp: main.cpp kernels.o
	$(CXX) $(CXXFLAGS) main.cpp kernels.o -o $@

# One run writes the object, its header, and kernels.d, which lists the Python files that were read.
%.o %.h: %.py
	$(KATHPY) --cpu $< -o $*.o --header $*.h -MD

-include kernels.d

clean:
	rm -f from_c from_cpp kernels.o kernels.h kernels.d

.PHONY: all clean
