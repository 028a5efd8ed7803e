# Installation and the Debian package. Included by the Makefile.

PREFIX ?= /usr/local
MAINTAINER ?= The Ingot project

.PHONY: install uninstall deb

ROOT = $(DESTDIR)$(PREFIX)
PAGES := $(COMMANDS:%=$(BUILD)/man/ingot-%.1)
COMPLETIONS := $(COMMANDS:%=$(BUILD)/bash/ingot-%)

$(BUILD)/man/%.1: $(BUILD)/bin/%
	@mkdir -p $(@D)
	$< --describe man >$@

$(BUILD)/bash/%: $(BUILD)/bin/%
	@mkdir -p $(@D)
	$< --describe bash >$@

install deb: all $(PAGES) $(COMPLETIONS)

install:
	install -D -t "$(ROOT)/bin" $(TOOLS)
	install -D -m 644 -t "$(ROOT)/lib" $(PUBLIC_LIBRARY) $(if $(NVCC),$(CUDA_MODULE))
	ln -sf $(SONAME) "$(ROOT)/lib/libingot.so"
	install -D -m 644 -t "$(ROOT)/include" tools/library/ingot.h
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|' tools/package/ingot.pc.in >$(BUILD)/ingot.pc
	install -D -m 644 -t "$(ROOT)/lib/pkgconfig" $(BUILD)/ingot.pc
	install -D -m 644 -t "$(ROOT)/share/man/man1" $(PAGES)
	install -D -m 644 -t "$(ROOT)/share/bash-completion/completions" $(COMPLETIONS)
	install -D -m 644 -t "$(ROOT)/share/doc/ingot" README.md CHANGELOG.md LICENSE verify/default_text/CREDITS.md
	install -D -m 644 -t "$(ROOT)/share/doc/ingot/docs" docs/*

uninstall:
	cd "$(ROOT)" && rm -rf $(COMMANDS:%=bin/ingot-%) $(COMMANDS:%=share/man/man1/ingot-%.1) \
	    $(COMMANDS:%=share/bash-completion/completions/ingot-%) lib/$(SONAME) lib/libingot.so lib/libingot-cuda.so \
	    include/ingot.h lib/pkgconfig/ingot.pc share/doc/ingot

# The CUDA module's libraries are not required. dpkg-shlibdeps wants a debian/control, even an empty one, and may also
# come upon the compiler's own libgomp, which belongs to no package.
STAGE := $(BUILD)/deb
deb:
	rm -rf $(STAGE) && install -D /dev/null $(STAGE)/debian/control
	$(MAKE) install DESTDIR=$(abspath $(STAGE))/debian/ingot PREFIX=/usr
	cd $(STAGE)/debian/ingot && install -d DEBIAN && echo 'activate-noawait ldconfig' >DEBIAN/triggers && \
	    strip usr/bin/* usr/lib/lib* && gzip -9n usr/share/man/man1/* && \
	    cat usr/share/doc/ingot/LICENSE usr/share/doc/ingot/CREDITS.md >usr/share/doc/ingot/copyright
	cd $(STAGE) && depends=$$(dpkg-shlibdeps -O --ignore-missing-info --warnings=0 debian/ingot/usr/bin/*) && \
	    sed "s#@DEPENDS@#$${depends#*=}#; s/@ARCHITECTURE@/$$(dpkg --print-architecture)/; s/@VERSION@/$(VERSION)/; \
	        s/@MAINTAINER@/$(MAINTAINER)/" $(CURDIR)/tools/package/control.in >debian/ingot/DEBIAN/control
	dpkg-deb --root-owner-group --build $(STAGE)/debian/ingot $(BUILD)
