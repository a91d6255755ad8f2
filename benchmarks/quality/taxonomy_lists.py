"""Model-written lists of tags, with model-labelled senses, for taxonomy_senses.py.

For an entry `name=a|b`, the chosen sense is correct if a or b occurs in its definition or in the
name of an ancestor. A name with no label only provides context. The weights were tuned on TUNING,
and never on HELD_OUT.
"""

TUNING = {
    "kitchen": """
        pot=cook, pan=cook, wok, colander, whisk=mixer|kitchen, ladle, spatula=turner|kitchen,
        grater, peeler=peel|paring, tongs, range=stove|cooking, hood=range|exhaust|cover, blender,
        mixer=kitchen, kettle=boil|stew, scale=weigh, timer=timepiece, plate=dish, mug=handle,
        glass=drinking|holding liquids, pitcher=pour, jar=vessel, counter=table, cabinet=cupboard,
        tap=faucet|cask, sponge=absorb|porous, apron=garment, mortar=bowl, pestle=grind,
        cutting boards=board, oil=vegetable|cooking, salt=season, pepper=season|vegetable,
        sage=leaves|herb, mint=leaves|herb, chicken=flesh|fowl, dates=fruit, nuts=seed""",
    "garden": """
        rose=shrub, iris=plants, daisy=plant, lily, tulip, pansy=garden|flower, violet=flower,
        pink=flower, stock=flower, flag=plant, broom=shrub, box=shrub, ash=tree, elder=shrub|tree,
        plane=tree, lime=tree|fruit, palm=plant, oak=tree, maple=tree, pine=tree, hedge=bush,
        lawn, bed=plot, border=edge|strip, pond, shed=outbuilding, greenhouse, fence=barrier,
        hose=pipe, spade=shovel, rake=tool, fork=tool|lifting, hoe=tool, shears=scissors|blade,
        pots=plants, bulbs=stem|plant, seeds=plant|fruit, compost, slug=mollus|gastropod""",
    "tools": """
        hammer=tool, mallet=hammer, saw=tool, plane=tool, file=tool, rasp=file, chisel, drill=tool,
        bit=drill, brace=tool, level=horizontal, square=tool, rule=measur, tape measure, clamp=hold,
        vise, pliers, wrench=tool, socket=receptacle, ratchet=device, punch=tool, router=power tool,
        sander, jack=tool, nails=metal, screws=fastener, bolts=screw, nuts=bolt, washers=ring|disk,
        pin=wood|metal, torch=burner|flame, ladder=steps, bench=workt, cordless drill=drill""",
    "sports": """
        football=game|ball, cricket=game, squash=game, polo=game, golf, tennis, boxing=fight,
        fencing=sport|sword, rowing=sport, diving=plunge|compet, bat=club|implement, ball=round,
        racket=implement, club=golf, net=game|goal, goal=game, puck=disk, glove=hand, helmet=head,
        pitch=field|ground|throw, court=game, track=race, pool=water|game, ring=platform,
        coach=train, referee=official, pitcher=pitching, batter=ballplayer|batting, fan=sport,
        match=contest, medal=award, trophy=award|victory""",
    "birds": """
        robin=bird, wren=bird, swift=bird, swallow=bird, martin=bird, crane=bird, rail=bird,
        kite=bird, hobby=bird, harrier=bird, merlin=bird, knot=bird, ruff=bird, stilt=bird,
        duck=bird, teal=bird, diver=bird, shag=bird, rook=bird, jay=bird, tit=bird, chat=bird,
        bunting=bird, cardinal=bird, kiwi=bird, turkey=bird, roller=bird, weaver=bird, geese=bird,
        Blue-footed Booby=bird, Sandhill Crane=bird, Black-billed Magpie=bird, Wood Ducks=bird""",
    "photo library": """
        Family=relat|parents|together, Kids=young|child, Friends=person, Wedding=marriage,
        Birthday=anniversary|celebrat, Christmas=christ, Party=social|people, Holidays=leisure|day,
        Beach=sand, Mountains=land, Lakes=water, Sunsets=sun, Snow=ice|snow, Spring=season,
        Fall=season, Paris=france, Turkey=republic, China=nation, Bridges=structure,
        Churches=worship, Street=thoroughfare, Portraits=likeness, Black & White=photograph,
        Macro, Pets=animal, Cats=feline, Flowers=plant, Food, Concerts=music, Cars=motor""",
}

HELD_OUT = {
    "office": """
        desk, chair=seat, monitor=display|screen, mouse=electronic, keyboard=keys, printer=machine|
        device, scanner=electronic|device, tablet=computer|paper, speakers=transducer|sound,
        cable=conductor, router=computer|network, phone=telephone, pen=writing, pencil=writing,
        marker=writing, ruler=measur, stapler, clip=fasten, binder=papers, folder=folded|cover,
        notebook=book|computer, envelope=letter, stamp=postal|die|imprint, tape=strip|fasten,
        calendar=days, plant=organism, lamp=illumin|light, bin=container, safe=strongbox""",
    "sea life": """
        seal=marine, whale=mammal, dolphin=whale, shark=fish, ray=fish, skate=fish, sole=fish,
        bass=fish, perch=fish, pike=fish, dab=fish, char=fish, tang=fish, drum=fish, eel=fish,
        crab=crustacean, lobster=crustacean, shrimp=crustacean, squid=cephalopod, coral=marine,
        sponge=marine, urchin=animal, anemone=marine, jellyfish, turtle=reptile, Manta Rays=fish""",
    "music": """
        piano=instrument, organ=instrument, keyboard=keys, bass=instrument|guitar, guitar, viola=
        violin, cello, bow=horsehair|violin, harp=instrument, horn=brass, trumpet, recorder=wind,
        flute=woodwind, triangle=percussion, drums=percussion, bells=sound|percussion, pick=pluck,
        stand=support|holding, amplifier, microphone, score=musical, conductor=musical,
        band=music, singer=sings, stage=platform, record=recording""",
    "clothes": """
        shirt, top=garment, tank top, jumper=sweater|dress|jacket, coat=garment, cape=garment,
        suit=garments, tie=neck, dress=garment, slip=undergarment, shorts=trousers, trunks=swim,
        briefs=underpants, jeans=trousers, socks=foot, boots=footwear, pumps=shoe, flats=shoe,
        heels=shoe, mules=slipper, trainers=shoe, clogs=footwear, cap=head, boa=scarf, belt=waist,
        watch=timepiece, ring=jewelry, glasses=lenses, clutch=purse|bag, scarves=garment""",
    "grocery": """
        apples=fruit, oranges=fruit, kiwis=fruit, limes=fruit, figs=fruit, squash=vegetable,
        rocket=plant|salad, corn=ears|grain, peppers=vegetable, greens=leaves, turkey=flesh,
        lamb=flesh, duck=flesh, salmon=flesh, ham=meat, chops=meat, rolls=bread, buns=bread,
        crackers=wafer, chips=potato, jam=preserve, honey=bees, cream=milk, butter=milk,
        port=wine, punch=drink, tea=beverage, coffee=beverage, oat milk=milk""",
    "building site": """
        crane=lifts, digger=machine, bulldozer, mixer=machine|concrete, truck=vehicle, skip=waste|
        container, scaffolding, ladder=steps, beam=construction, column=upright|pillar, brick=clay,
        block=solid|piece, mortar=masonry, cement=building, plaster=lime, tile=slab, pipe=tube,
        board=timber, stud=upright, foundation=support, trench=ditch, cone=shape|traffic,
        hard hat=helmet, vest=garment, foreman=worker, mason=craftsman""",
}
