package dwarf

// Section numbers here and elsewhere in the package are those of DWARF 5.

// Unit types (section 7.5.1).
const (
	unitCompile      = 1
	unitType         = 2
	unitSkeleton     = 4
	unitSplitCompile = 5
	unitSplitType    = 6
)

// Tags (section 7.5.3).
const (
	tagClassType         = 0x02
	tagCompileUnit       = 0x11
	tagStructureType     = 0x13
	tagUnionType         = 0x17
	tagInlinedSubroutine = 0x1d
	tagSubprogram        = 0x2e
	tagNamespace         = 0x39
	tagSkeletonUnit      = 0x4a
)

// Languages (section 7.12).
const (
	languageCPlusPlus   = 0x04
	languageGo          = 0x16
	languageCPlusPlus03 = 0x19
	languageCPlusPlus11 = 0x1a
	languageRust        = 0x1c
	languageCPlusPlus14 = 0x21
	languageCPlusPlus17 = 0x2a
	languageCPlusPlus20 = 0x2b
)

// A slot is where an [entry] keeps an attribute that we need. All others are skipped.
type slot uint8

const (
	slotNone slot = iota
	slotName
	slotLinkageName
	slotLowPC
	slotHighPC
	slotRanges
	slotAbstractOrigin
	slotSpecification
	slotExternal
	slotDeclFile
	slotDeclLine
	slotCallFile
	slotCallLine
	slotDiscriminator
	slotStmtList
	slotLanguage
	slotCompDir
	slotProducer
	slotStrOffsetsBase
	slotAddrBase
	slotRnglistsBase
	slotGNURangesBase
	slotDWOName
	slotDWOID
	slotCount
)

// slotOf takes an attribute's code (section 7.5.4).
func slotOf(attribute uint64) slot {
	switch attribute {
	case 0x03:
		return slotName
	case 0x6e, 0x2007: // The second is DW_AT_MIPS_linkage_name, from before DWARF 4.
		return slotLinkageName
	case 0x11:
		return slotLowPC
	case 0x12:
		return slotHighPC
	case 0x55:
		return slotRanges
	case 0x31:
		return slotAbstractOrigin
	case 0x47:
		return slotSpecification
	case 0x3f:
		return slotExternal
	case 0x3a:
		return slotDeclFile
	case 0x3b:
		return slotDeclLine
	case 0x58:
		return slotCallFile
	case 0x59:
		return slotCallLine
	case 0x2136:
		return slotDiscriminator
	case 0x10:
		return slotStmtList
	case 0x13:
		return slotLanguage
	case 0x1b:
		return slotCompDir
	case 0x25:
		return slotProducer
	case 0x72:
		return slotStrOffsetsBase
	case 0x73, 0x2133: // Codes from 0x2130 are GNU's split DWARF 4.
		return slotAddrBase
	case 0x74:
		return slotRnglistsBase
	case 0x2132:
		return slotGNURangesBase
	case 0x76, 0x2130:
		return slotDWOName
	case 0x2131:
		return slotDWOID
	default:
		return slotNone
	}
}

// form is how a value is encoded (section 7.5.6).
type form uint16

const (
	formAddr          form = 0x01
	formBlock2        form = 0x03
	formBlock4        form = 0x04
	formData2         form = 0x05
	formData4         form = 0x06
	formData8         form = 0x07
	formString        form = 0x08
	formBlock         form = 0x09
	formBlock1        form = 0x0a
	formData1         form = 0x0b
	formFlag          form = 0x0c
	formSdata         form = 0x0d
	formStrp          form = 0x0e
	formUdata         form = 0x0f
	formRefAddr       form = 0x10
	formRef1          form = 0x11
	formRef2          form = 0x12
	formRef4          form = 0x13
	formRef8          form = 0x14
	formRefUdata      form = 0x15
	formIndirect      form = 0x16
	formSecOffset     form = 0x17
	formExprloc       form = 0x18
	formFlagPresent   form = 0x19
	formStrx          form = 0x1a
	formAddrx         form = 0x1b
	formRefSup4       form = 0x1c
	formStrpSup       form = 0x1d
	formData16        form = 0x1e
	formLineStrp      form = 0x1f
	formRefSig8       form = 0x20
	formImplicitConst form = 0x21
	formLoclistx      form = 0x22
	formRnglistx      form = 0x23
	formRefSup8       form = 0x24
	formStrx1         form = 0x25
	formStrx2         form = 0x26
	formStrx3         form = 0x27
	formStrx4         form = 0x28
	formAddrx1        form = 0x29
	formAddrx2        form = 0x2a
	formAddrx3        form = 0x2b
	formAddrx4        form = 0x2c
	formGNUAddrIndex  form = 0x1f01
	formGNUStrIndex   form = 0x1f02
	formGNURefAlt     form = 0x1f20
	formGNUStrpAlt    form = 0x1f21
)
