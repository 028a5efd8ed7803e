#include "formats/layout/codec.h"

ISA_DISPATCH(struct codec, codec)
